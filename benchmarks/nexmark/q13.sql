SELECT auction, bidder, price, ts, value FROM bid JOIN side_input ON auction % 10000 = key
