import pytest

from checkpoint_files import llama, write_safetensors
from qconform.checkpoints.examine import examine, read, read_floats
from qconform.results import gate
from qconform.results.known import Known


@pytest.fixture(scope="session")
def floats(tmp_path_factory):
    return write_safetensors(tmp_path_factory.mktemp("floats"), llama())


@pytest.fixture(scope="session")
def inspect(floats):
    """The results by tensor, with the exit status as `status`, and the causes of what deviates as `damaged`."""
    known = Known()

    class Inspected(dict):
        def __init__(self, path, against=floats):
            results = examine(read(path), against and read_floats(against), known, lambda *_: None)
            super().__init__({result.case.partition("/")[2]: result for result in results.results})
            assert not [result.message for result in self.values() if result.verdict == "error"]
            self.status = gate.decide(results).status
            self.damaged = {name: " ".join(r.explanation) for name, r in self.items() if r.verdict == "deviates"}
            self.methods = {result.api for result in self.values() if "bits" in result.metrics}

    return Inspected
