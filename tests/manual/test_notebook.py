"""The example notebook runs, and finds what its text says."""

import nbformat
from nbclient import NotebookClient

from tests.support.command import ROOT, clean_environment

CHECKS = """
assert set(first.firings["pump"]) == set(frame.pump)
assert best == 85
outcomes = tuned.incidents.to_pandas().set_index("pump").outcome
assert sorted(outcomes[outcomes == "caught"].index) == ["pump-2", "pump-3", "pump-4"]  # Those around noon.
[row] = modelled.scores
assert (row["caught"], row["missed"], row["false_alarms"]) == (6, 0, 0)

direct = frame.assign(excess=frame.temp - model.predict(frame[["load"]].to_numpy())).set_index("ts")
expected = direct.groupby("pump").excess.rolling("10min").mean()
found = scored.set_index(["pump", "time"]).score
assert len(found) == 10 * 24 * 60
assert np.allclose(found, expected.loc[found.index])
"""


def test_the_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook/pumps.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.source for cell in cells if cell.outputs or cell.execution_count] == []

    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS))
    environment = clean_environment(IPYTHONDIR=str(tmp_path))
    NotebookClient(notebook, timeout=120).execute(cwd=str(tmp_path), env=environment)
    outputs = [output for cell in cells for output in cell.outputs]
    assert [output for output in outputs if output.get("name") == "stderr"] == []
    assert "bearing" in cells[-1].outputs[0].data["text/html"]
