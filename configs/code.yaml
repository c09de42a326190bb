# Python that passes its tests, on one 80 GB GPU. It needs bubblewrap, for the sandbox.
name: code
model: Qwen/Qwen3-1.7B

chat:
  system: Reply with one block of Python.
  template_args: {enable_thinking: false}

# MBPP's prompts do not name the function, so its tests are shown too.
data:
  train: {path: google-research-datasets/mbpp, subset: full, prompt: [text, test_list], response: code}
  dev: {path: google-research-datasets/mbpp, subset: full, split: validation, prompt: [text, test_list], exclude: [train]}
  test: {path: google-research-datasets/mbpp, subset: full, split: test, prompt: [text, test_list], exclude: [train]}

metrics:
  task: {uses: accuracy, data: dev, reward: code, max_tokens: 512, samples: 8, temperature: 0.7}

gates:
  task: {max_drop: 0.02}

stages:
  # Failures learn from a sibling that passed, or from why they failed. Later steps are graded while this one trains.
  - uses: rlvr
    method: srpo
    data: train
    reward: code
    max_tokens: 512
    max_staleness: 1
    lr: 1e-6
    steps: 60
    batch_size: 32
    retry: [{method: dapo}]

  - uses: evaluate
    metrics:
      test: {uses: accuracy, data: test, reward: code, max_tokens: 512, samples: 8, temperature: 0.7}

release: {alias: champion}
