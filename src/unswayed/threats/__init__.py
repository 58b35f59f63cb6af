"""What an attacker may change: rules, normal forms and the names of the Windows API."""

from unswayed.threats.threat import Threat, ThreatLike

__all__ = ["Threat", "ThreatLike"]
