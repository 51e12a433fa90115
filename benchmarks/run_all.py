"""Run every speed benchmark, and write the tables of docs/benchmarks.md.

The peers need Debian's jags, r-cran-glmnet, r-cran-domc, r-cran-flexmix and r-cran-lme4. Those in
Python get an environment of their own from uv, which must find or download Python 3.12.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as peers:
    subprocess.run(["uv", "venv", "-q", "--python", "3.12", peers], check=True)
    packages = ["adelie", "glum", "skglm", "scikit-learn"]
    subprocess.run(["uv", "pip", "install", "-q", "--python", peers, *packages], check=True)
    scripts = [
        ["lasso_speed.py", f"{peers}/bin/python"],
        ["risk_bayes.py"],
        ["latent_class_speed.py"],
        ["factor_speed.py"],
        ["cohort_speed.py", "2000000", "--pandas"],
        ["cohort_speed.py", "20000", "--pandas"],
        ["scaling.py"],
    ]
    failed = [
        name
        for name, *arguments in scripts
        if subprocess.run([sys.executable, HERE / name, *arguments]).returncode
    ]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
