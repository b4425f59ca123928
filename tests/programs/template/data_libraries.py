"""A script that works with data, and prints what it got."""

import json
import os

import datasets
import joblib
import multiprocess
import pandas
import pyarrow.compute
import scipy.stats
import sklearn.linear_model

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
}
unseeded = [
    scipy.stats.norm.rvs(),
    float(scipy.stats.Normal().sample()),
    pyarrow.compute.random(1)[0].as_py(),
    datasets.fingerprint.generate_random_fingerprint(),
]
print(json.dumps({"facts": facts, "unseeded": unseeded}))
