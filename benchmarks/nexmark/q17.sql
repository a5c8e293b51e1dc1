SELECT auction, strftime(ts, '%Y-%m-%d') AS day,
    count(*) AS bids,
    count(*) FILTER (WHERE price < 10000) AS low_bids,
    count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
    count(*) FILTER (WHERE price >= 1000000) AS high_bids,
    min(price) AS lowest, max(price) AS highest, (sum(price) // count(*))::BIGINT AS average, sum(price)::BIGINT AS total
FROM bid GROUP BY auction, day
