# In a folder that `pawl init` made, after `pip install examples/pawl-brevity`.
name: brief-sums
model: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: {path: train.jsonl, hold_out: {dev: 16}}

metrics:
  length: {uses: length, data: dev, max_tokens: 48}

stages:
  - {uses: rlvr, data: train, reward: [math, brief], steps: 2, batch_size: 2, max_tokens: 48, lr: 1e-5}
  - {uses: blend, share: 0.25}
