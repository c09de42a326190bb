# Shorter thinking at the same accuracy, on one 80 GB GPU. `accuracy` reports the length of the answers too.
name: concise-reasoning
model: Qwen/Qwen3-1.7B

data:
  train: {path: openai/gsm8k, subset: main, hold_out: {dev: 700}}
  test: {path: openai/gsm8k, subset: main, split: test}

metrics:
  task: {uses: accuracy, data: dev, reward: math, max_tokens: 4096}
  task_in_1024: {uses: accuracy, data: dev, reward: math, max_tokens: 1024}

gates:
  task: {max_drop: 0.02, against: base}

stages:
  # An answer that does not end within `max_tokens` earns nothing. Accuracy may dip here, since the merge restores it.
  - uses: rlvr
    method: dler
    data: train
    reward: math
    max_tokens: 1024
    steps: 200
    batch_size: 32
    gates:
      task: {max_drop: 0.08, against: base}

  - {uses: merge, method: selective, retry: [{weight: 0.5}]}

  - uses: evaluate
    metrics:
      test: {uses: accuracy, data: test, reward: math, max_tokens: 4096}

release:
  gates:
    task_in_1024: {min: 0.7}
