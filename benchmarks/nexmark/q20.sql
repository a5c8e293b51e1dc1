SELECT auction, bidder, price, channel, url, bid.ts AS bid_ts, bid.extra AS bid_extra, item_name, description,
    initial_bid, reserve, offers.ts AS opened, expires, seller, category, offers.extra AS auction_extra
FROM bid JOIN auction AS offers ON bid.auction = id WHERE category = 10
