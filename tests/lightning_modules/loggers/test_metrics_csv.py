"""metrics.csv under any sequence of rows, new columns, kills and resumes."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_modules.loggers.metrics_csv import MetricsCsvLogger, read_rows, sample_rows

LOG = st.tuples(st.integers(0, 2), st.dictionaries(st.sampled_from(["a", "val/b", "é,c"]), st.integers(0, 99)))
RESUME = st.integers(0, 3)  # how many steps are lost


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(LOG | RESUME, max_size=12))
def test_metrics_csv_logger_matches_a_dictionary_of_rows(operations):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "metrics.csv")
        logger = MetricsCsvLogger(path)
        expected = {}
        step = 1
        for operation in operations:
            if isinstance(operation, int):
                if path.exists():
                    path.write_bytes(path.read_bytes() + b"999,0.")  # a kill in mid-row
                step = max(1, step - operation)
                logger = MetricsCsvLogger(path)
                assert logger.drop_rows_after(step) == max(expected, default=0)
                expected = {key: row for key, row in expected.items() if key <= step}
            else:
                step += operation[0]
                logger.log_metrics(operation[1], step)
                expected[step] = expected.get(step, {"step": step}) | operation[1]
        actual = [{name: int(cell) for name, cell in row.items() if cell != ""} for row in read_rows(path)]
        assert actual == list(expected.values())


def test_drop_rows_after_reads_a_file_that_a_spreadsheet_saved():
    path = Path("metrics.csv")
    path.write_bytes("step,a\r\n1,5\r\n\r\n2,6\r\n".encode("utf-8-sig"))
    assert MetricsCsvLogger(path).drop_rows_after(1) == 2
    assert path.read_bytes() == b"step,a\n1,5\n"


def test_sample_rows_keeps_every_validation():
    path = Path("metrics.csv")
    path.write_text("step,a,val/b\n" + "".join(f"{step},1,{'2' if step == 77 else ''}\n" for step in range(99)))
    assert [int(row["step"]) for row in sample_rows(path, 4)] == [0, 25, 50, 75, 77]
