"""Prints 40 minutes of network flows as JSON Lines, with a port scan and a large upload among them."""

import json
import random
import time

SECONDS, PERIOD = 2400, 600
SCANNER, SCANNED, SCAN_AT = "10.1.0.66", "10.2.0.5", 300
UPLOADER, UPLOAD_AT = "10.2.0.9", 1260
BACKUP, BACKUP_AT = ("10.1.0.3", "10.1.9.9"), 700


def main() -> None:
    chance = random.Random(3)
    start = int(time.time()) // PERIOD * PERIOD - SECONDS
    hosts = [f"10.{site}.0.{n}" for n in range(1, 16) for site in (1, 2)]
    servers = [f"203.0.113.{n}" for n in range(1, 21)]
    for second in range(SECONDS):
        sources = chance.choices(hosts, [1 / rank for rank in range(1, len(hosts) + 1)], k=4)
        flows = [
            (src, chance.choice(servers), chance.choice([53, 80, 443]), int(chance.lognormvariate(8, 1.5)))
            for src in sources
        ]
        if SCAN_AT <= second < SCAN_AT + 30:
            flows += [(SCANNER, SCANNED, (second - SCAN_AT) * 10 + n, 60) for n in range(1, 11)]
        if UPLOAD_AT <= second < UPLOAD_AT + 300:
            flows.append((UPLOADER, "198.51.100.7", 443, 5_000_000))
        if BACKUP_AT <= second < BACKUP_AT + 300:
            flows.append((*BACKUP, 22, 20_000_000))
        for src, dst, port, size in flows:
            ts = (start + second) * 1000 - chance.randrange(5000) * (second % 60 >= 5)  # Exporters lag a little.
            print(json.dumps({"ts": ts, "src": src, "dst": dst, "port": port, "bytes": size}))


if __name__ == "__main__":
    main()
