family: [hermes4, hermes4.3]
source: "Hermes 4 model card (publisher's text, grade A)"
defaults: {temperature: 0.6, top_p: 0.95, top_k: 20}
tool_calls: hermes
reasoning: {format: think, when: on_request, switch: thinking}
