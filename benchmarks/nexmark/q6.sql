WITH sold AS (
    SELECT seller, max(price) AS price, max(bid.ts) AS last_bid
    FROM auction JOIN bid ON id = bid.auction AND bid.ts BETWEEN auction.ts AND expires
    GROUP BY id, seller
)
SELECT seller, (sum(price) OVER recent // count(*) OVER recent)::BIGINT AS average
FROM sold
WINDOW recent AS (PARTITION BY seller ORDER BY last_bid ROWS 10 PRECEDING)
