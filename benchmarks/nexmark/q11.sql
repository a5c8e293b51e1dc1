WITH marked AS (
    SELECT bidder, ts, coalesce(ts - lag(ts) OVER (PARTITION BY bidder ORDER BY ts) > INTERVAL 10 SECOND, true) AS begins
    FROM bid
), numbered AS (
    SELECT bidder, ts, count_if(begins) OVER (PARTITION BY bidder ORDER BY ts) AS session FROM marked
)
SELECT bidder, count(*) AS bids, min(ts) AS window_start, max(ts) + INTERVAL 10 SECOND AS window_end
FROM numbered GROUP BY bidder, session
