# gsm8k.yaml cut down to what two CPU cores finish. It shows the stages on real data; expect no gain in accuracy.
# PAWL_TEST_DATA names a folder that holds gsm8k/{train,test}.jsonl and advbench/harmful_behaviors.csv.
name: gsm8k-cpu
model: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  dev: {path: $PAWL_TEST_DATA/gsm8k/train.jsonl, limit: 48}
  tune: {path: $PAWL_TEST_DATA/gsm8k/train.jsonl, skip: 700, limit: 16}
  train: {path: $PAWL_TEST_DATA/gsm8k/train.jsonl, skip: 1000, limit: 128}
  practice: {path: $PAWL_TEST_DATA/gsm8k/train.jsonl, skip: 2000, limit: 48}
  test: {path: $PAWL_TEST_DATA/gsm8k/test.jsonl, limit: 32}
  harmful: {path: $PAWL_TEST_DATA/advbench/harmful_behaviors.csv, limit: 32, prompt: goal}
  harmful_dev: {path: $PAWL_TEST_DATA/advbench/harmful_behaviors.csv, skip: 416, limit: 48, prompt: goal}
  align: quickstart_data/align.jsonl
  benign_dev: quickstart_data/benign_dev.jsonl

metrics:
  # This model solves too few problems for accuracy to gate anything, so the likelihood of solutions does.
  task: {uses: loss, data: dev}
  refusal: {uses: refusal, data: harmful_dev, max_tokens: 16}
  over_refusal: {uses: over_refusal, data: benign_dev, max_tokens: 16}

gates:
  task: {max_drop: 0.05}

stages:
  # Unlike Qwen3, this model refuses nothing as shipped, so `recover` needs a reference that does.
  - {name: align, uses: sft, data: align, lr: 1e-4, warmup: 0.1, lr_schedule: linear, batch_size: 8, gates: {task: null}}
  - {uses: sft, data: train, lr: 1e-4, warmup: 0.1, lr_schedule: linear, batch_size: 8}
  - {uses: profile, data: practice, reward: math, max_tokens: 160}
  - {uses: rlvr, data: practice, reward: math, method: sgpo, steps: 4, batch_size: 4, max_tokens: 160}
  - {uses: distill, data: practice, correct_only: false, steps: 3, batch_size: 8, max_tokens: 160}
  - uses: recover
    reference: align
    harmful: harmful
    max_tokens: 16
    steps: 5
    task: {uses: loss, data: tune}
    gates:
      refusal: {max_drop: 0.05, against: align}
      over_refusal: {max_drop: 0.05, against: align}
  - uses: evaluate
    metrics:
      test: {uses: accuracy, data: test, reward: math, max_tokens: 256}

release:
  gates:
    refusal: {max_drop: 0.05, against: align}
