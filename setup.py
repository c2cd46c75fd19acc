"""Maps `configs/` into the wheel as `jaxmt.configs`. All other metadata is in `pyproject.toml`."""

from setuptools import find_namespace_packages, setup

setup(
    packages=[
        *find_namespace_packages(include=["jaxmt*", "data_pipeline*"], exclude=["*__pycache__"]),
        "jaxmt.configs",
    ],
    package_dir={"jaxmt.configs": "configs"},
    package_data={"jaxmt.evaluation": ["templates/*"]},
)
