WITH tops AS (SELECT time_bucket(INTERVAL 10 SECOND, ts) AS began, max(price) AS highest FROM bid GROUP BY began)
SELECT auction, bidder, price, ts, extra
FROM bid JOIN tops ON price = highest AND ts BETWEEN began AND began + INTERVAL 10 SECOND
