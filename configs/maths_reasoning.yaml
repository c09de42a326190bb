# Maths reasoning on one 80 GB GPU: learn from the model's own correct answers, then two rounds of DAPO.
name: maths-reasoning
model: Qwen/Qwen3-1.7B

chat:
  template_args: {enable_thinking: false}

data:
  train: {path: openai/gsm8k, subset: main, hold_out: {dev: 700}}
  test: {path: openai/gsm8k, subset: main, split: test}

metrics:
  task: {uses: accuracy, data: dev, reward: math, max_tokens: 1024}

gates:
  task: {max_drop: 0.02}

stages:
  - {uses: self_train, data: train, reward: math, max_tokens: 1024, keep: 2, batch_size: 64, on_failure: continue}

  # A round that does harm is rolled back by itself. Each profile drops the prompts that have become easy.
  - repeat: 2
    on_failure: continue
    stages:
      - {uses: profile, data: train, reward: math, max_tokens: 1024}
      - uses: rlvr
        method: dapo
        schedule: unmastered
        data: train
        reward: math
        max_tokens: 1024
        steps: 100
        batch_size: 64
        updates: 4
        retry: [{lr: 5e-7}]

  - uses: evaluate
    metrics:
      test: {uses: accuracy, data: test, reward: math, max_tokens: 1024}
      voted: {uses: vote, method: asc, data: test, reward: math, max_tokens: 1024}

release: {alias: champion}
