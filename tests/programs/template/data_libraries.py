"""A script that works with data, and prints whether its libraries were preloaded and what it got."""

import sys

BEFORE = {*sys.modules}  # Not a call, which would end the imports that the launcher foresees.

import json  # noqa: E402
import os  # noqa: E402

import datasets  # noqa: E402
import diffusers  # noqa: E402
import joblib  # noqa: E402
import multiprocess  # noqa: E402
import pandas  # noqa: E402
import pyarrow.compute  # noqa: E402
import scipy.stats  # noqa: E402
import sklearn.linear_model  # noqa: E402

LIBRARIES = {"datasets", "diffusers", "pandas", "pyarrow", "scipy.stats", "sklearn.linear_model"}

rows = datasets.Dataset.from_pandas(pandas.DataFrame({"x": range(64)}))
rows = rows.map(lambda row: {"y": 2 * row["x"]}, num_proc=2)
fitted = sklearn.linear_model.LinearRegression().fit([[x] for x in rows["x"]], [*rows["y"]])
pyarrow.set_memory_pool(pyarrow.jemalloc_memory_pool())
facts = {
    "slope": fitted.coef_.tolist(),
    "sum": pyarrow.compute.sum(pyarrow.array(range(100_000))).as_py(),
    "threads": [pyarrow.cpu_count(), pyarrow.io_thread_count(), joblib.cpu_count()],
    "in parallel": joblib.Parallel(2)(joblib.delayed(abs)(-n) for n in range(3)),
    "directory": os.getcwd() == multiprocess.process.ORIGINAL_DIR,
    "version": diffusers.__version__,
}
unseeded = [
    scipy.stats.norm.rvs(),
    float(scipy.stats.Normal().sample()),
    pyarrow.compute.random(1)[0].as_py(),
    datasets.fingerprint.generate_random_fingerprint(),
]
print(json.dumps({"preloaded": LIBRARIES <= BEFORE, "facts": facts, "unseeded": unseeded}))
