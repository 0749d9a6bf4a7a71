site_name: yolosdk
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Overview: index.md
  - Tasks:
      - Run a Darknet model: darknet.md
      - Detect in images and video: predict.md
      - Models by name: models.md
      - Fine-tune: train.md
      - Train on several devices: devices.md
      - Evaluate: evaluate.md
      - Open a dataset: datasets.md
      - Add a dataset: own-dataset.md
      - Use the loss in your own loop: loss.md
      - Use TensorFlow: tensorflow.md
      - Use MXNet: mxnet.md
      - Come from GluonCV: gluoncv.md
      - Come from OpenCV: from-opencv.md
      - Deploy: deploy.md
      - Write a backend: write-a-backend.md
  - Reference:
      - Commands and config: commands.md
      - Recipes: recipes.md
      - Augmentation: augmentation.md
      - The spec: spec.md
      - The checkpoint: checkpoint.md
      - Conformance: conformance.md
      - Differences from the originals: originals.md
      - Limits: limits.md
      - Benchmarks: benchmarks.md
      - Timings: timings.md
  - Architecture: architecture.md
