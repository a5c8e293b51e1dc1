SELECT id, item_name, description, initial_bid, reserve, auction.ts AS opened, expires, seller, category,
    auction.extra AS auction_extra, bidder, price, bid.ts AS bid_ts, bid.extra AS bid_extra
FROM auction JOIN bid ON id = bid.auction AND bid.ts BETWEEN auction.ts AND expires
QUALIFY row_number() OVER (PARTITION BY id ORDER BY price DESC, bid.ts) = 1
