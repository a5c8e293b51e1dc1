"""`make chaos`: a round on three brokers of its own."""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.chaos.brokers import all_in_sync, three_brokers
from tests.chaos.faults import draw
from tests.chaos.patience import wait_for
from tests.chaos.round import play, say
from tests.support.topics import Kafka


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=["fence", "transaction", "allowance"], help="a safeguard to take out")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="tocsin-chaos-"))
    say(f"seed {options.seed}; the logs are in {folder}")
    with three_brokers() as brokers:
        address = ",".join(broker.address for broker in brokers)
        wait_for(lambda: all_in_sync(address), "three brokers")
        faults = draw(options.seed, options.faults, brokers=True)
        try:
            problems = play(Kafka(address), folder, options.seed, faults, brokers, options.without)
        finally:
            for number, broker in enumerate(brokers):
                shutil.copy(broker.log, folder / f"broker-{number}.txt")
    if problems:
        sys.exit("\n".join([*problems, f"Failed. The logs are in {folder}"]))
    say(f"{options.faults} faults, and nothing lost, doubled or different")
    shutil.rmtree(folder)


main()
