WITH auctions AS (
    SELECT category, max(price) AS highest
    FROM auction JOIN bid ON id = bid.auction AND bid.ts BETWEEN auction.ts AND expires
    GROUP BY id, category
)
SELECT category, (sum(highest) // count(*))::BIGINT AS average FROM auctions GROUP BY category
