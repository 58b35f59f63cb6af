"""Small helpers that every layer uses. They know nothing about threats, models or audits."""
