name: Send a record
description: You ran `ladder report` on your GPU. Failures are the most welcome.
title: "Record: "
body:
  - type: input
    id: gpu
    attributes:
      label: GPU
      placeholder: GB300, B200, RTX 5090, DGX Spark, H200
    validations:
      required: true
  - type: textarea
    id: record
    attributes:
      label: The record
      description: >-
        Drop here the JSON file that `ladder report` wrote into `results/`. It names your GPU and
        your software's versions, and a failed row may quote a path on your machine.
    validations:
      required: true
  - type: textarea
    id: doctor
    attributes:
      label: What `ladder doctor` says
      render: text
  - type: textarea
    id: conditions
    attributes:
      label: Anything that may have affected the times
      description: A power limit, a locked clock, or another program on the GPU.
  - type: checkboxes
    id: licence
    attributes:
      label: Publishing it
      options:
        - label: The project may add this record to `data/measured`, under its MIT licence.
