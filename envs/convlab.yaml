# The software that builds and times under `snakemake --sdm conda` (docs/install.md).
channels:
  - conda-forge
dependencies:
  - python=3.13.16
  - pytorch-cpu=2.14.1
  - gxx=16.2.0
  - clangxx=23.1.3
  - llvm-openmp=23.1.3
  - binutils=2.46.1
  - filelock=4.2.0
  - jinja2=3.1.6
  - matplotlib-base=3.11.2
  - ninja=1.13.2
  - numpy=2.5.4
  - pandas=3.0.6
  - platformdirs=4.13.0
  - psutil=7.2.2
  - pydantic=2.13.4
  - pyyaml=6.0.3
  - scipy=1.18.1
  - seaborn-base=0.13.2
  - setuptools=84.0.0
  - tabulate=0.10.0
  - threadpoolctl=3.7.0
  - tqdm=4.70.1
