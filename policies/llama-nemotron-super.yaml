family: llama3.3-nemotron-super * v1
source: "Llama-3_3-Nemotron-Super-49B-v1 model card (publisher's text, grade A)"
defaults: {temperature: 0}
thinking:
  defaults: {temperature: 0.6, top_p: 0.95}
reasoning: {format: think, when: on_request, switch: system_prompt}
template: {bos: true}
