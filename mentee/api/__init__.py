"""The functions that `import mentee` offers: training, evaluating, loading, exporting, sweeping and operating runs."""
