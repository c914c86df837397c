"""The progress line of `fit`."""


def test_progress_line_has_the_losses_and_the_best_score(command, cli):
    output = cli(*command("funit", "run", 3, "--trainer.val_check_interval=2"))
    line = next(line for line in output.splitlines() if "of 3" in line)
    assert all(name in line for name in ("D loss", "G loss", "best"))
