# No repetition penalty: it differs from one checkpoint to the next.
family: qwen2.5
unless: [vl, omni, math]
source: "Reports of Qwen2.5-Instruct's generation_config.json (second-hand, grade B)"
defaults: {temperature: 0.7, top_p: 0.8, top_k: 20}
tool_calls: hermes
reasoning: {when: never}
template: {bos: false}
