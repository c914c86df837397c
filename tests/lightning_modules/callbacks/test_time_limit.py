"""`trainer.max_time` on several ranks."""

import re
import sys

from lightning.pytorch.strategies import DDPStrategy
from support import load_checkpoint, run_cli


def run_with_logged_broadcasts(*arguments):
    broadcast = DDPStrategy.broadcast

    def log_and_broadcast(self, *args, **kwargs):
        print(f"Broadcast at step {self.lightning_module.global_step}.", file=sys.stderr)
        return broadcast(self, *args, **kwargs)

    DDPStrategy.broadcast = log_and_broadcast
    return run_cli(*arguments)


def test_time_limit_stops_all_ranks_without_a_broadcast_in_each_step(paper, jobs):
    arguments = paper("funit", "run", 10_000, "--trainer.devices=2", "--trainer.max_time=00:00:00:01")
    output = jobs.run(arguments, 2, function=run_with_logged_broadcasts)
    checkpoint = load_checkpoint("run")
    assert "Time limit reached" in output
    assert set(re.findall(r"Broadcast at step (\d+)", output)) == {"0", str(checkpoint["global_step"])}
    assert checkpoint["global_step"] > 1
    assert checkpoint["callbacks"]["Timer"]["time_elapsed"]["train"] >= 1
