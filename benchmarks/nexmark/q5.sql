SELECT auction, count(*) AS bids, time_bucket(INTERVAL 2 SECOND, ts) + to_seconds(ahead) AS ended
FROM bid, range(2, 12, 2) AS hops(ahead)
GROUP BY auction, ended
QUALIFY bids = max(bids) OVER (PARTITION BY ended)
