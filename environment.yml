# conda env create -f environment.yml, from this folder.
name: nvfp4-ladder
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[test]
