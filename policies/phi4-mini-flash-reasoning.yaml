family: phi4-mini-flash * reasoning
source: "Phi-4-mini-flash-reasoning model card; no sampling values (publisher's text, grade A)"
reasoning: {format: think, when: always}
