SELECT auction, bidder, 0.908 * price AS euros, ts, extra, length(extra) - length(replace(extra, 'c', '')) AS letters,
    CASE WHEN hour(ts) BETWEEN 8 AND 18 THEN 'dayTime'
         WHEN hour(ts) <= 6 OR hour(ts) >= 20 THEN 'nightTime'
         ELSE 'otherTime' END AS time_of_day
FROM bid WHERE euros > 1000000 AND euros < 50000000
