# A stage of 256 is twice the size, so the knobs that give shared memory back must vary with it.
solution = {
    "geometry.stage_k": [256],
    "geometry.stages": [2],
    "geometry.store_columns": [32, 64],
    "geometry.store_stages": [1, 2],
}
