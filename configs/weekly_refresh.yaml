# Each week, teach the champion the latest conversations without losing its maths. Put them in conversations.jsonl.
#   pawl run weekly_refresh.yaml --set model=Qwen/Qwen3-1.7B --set "release={}"    # the first version
#   pawl schedule weekly_refresh.yaml --every 7d
name: assistant
model: models:/assistant@champion

chat:
  template_args: {enable_thinking: false}

data:
  latest: {path: conversations.jsonl, hold_out: {dev: 0.1}}
  maths: {path: openai/gsm8k, subset: main, hold_out: {maths_dev: 500}}

metrics:
  fit: {uses: loss, data: dev}
  maths: {uses: accuracy, data: maths_dev, reward: math, max_tokens: 512}

gates:
  maths: {max_drop: 0.05}

stages:
  - {uses: sft, data: latest, lora: {}, lr: 1e-4, retry: [{lr: 3e-5}]}

  # Practise the old skill, and rehearse the new conversations meanwhile.
  - uses: rlvr
    method: recap
    anchor: {data: latest}
    data: maths
    reward: math
    max_tokens: 512
    steps: 40
    batch_size: 32
    on_failure: continue

release:
  gates:
    fit: {max_drop: 0}  # against the champion
    maths: {max_drop: 0.02, against: models:/assistant/1}  # so that small losses cannot add up
