kind: joint
models: {peak: shapes.yaml, count: workspace.json}
