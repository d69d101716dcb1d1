# Its default system prompt asks for the thinking, and there is no switch.
family: ministral-3 * reasoning
extends: mistral
source: "Ministral 3 Reasoning chat template; no sampling values (publisher's text, grade A)"
tool_calls: mistral
reasoning: {format: mistral, when: always}
