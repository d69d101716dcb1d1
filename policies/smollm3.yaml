family: smollm3
source: "SmolLM3 model card and chat template (publisher's text, grade A)"
defaults: {temperature: 0.6, top_p: 0.95}
tool_calls: hermes
reasoning: {format: think, when: by_default, slash: system}
template: {bos: false}
