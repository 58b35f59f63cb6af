"""Synthetic Windows samples for the demo and the tests.

The API names are real, but the probabilities are invented. The samples show how Unswayed works, and
say nothing about real malware.
"""

import random
from typing import NamedTuple

from unswayed.data.rows import Row


class _Capability(NamedTuple):
    """Something that a program does, such as networking, with the imports that it needs."""

    benign_probability: float
    malicious_probability: float
    functions_by_dll: dict[str, str]
    """Function names, separated by spaces. A final ? stands for the suffix A or W."""


_CAPABILITIES = [
    # Start-up code, files, the registry and sockets, which are common in both classes.
    _Capability(1, 1, {
        "kernel32": "CloseHandle GetLastError ExitProcess Sleep HeapAlloc HeapFree GetTickCount "
        "GetModuleHandle? GetProcAddress LoadLibrary? GetCommandLine? VirtualAlloc",
    }),
    _Capability(0.7, 0.6, {
        "kernel32": "CreateFile? ReadFile WriteFile FindFirstFile? GetTempPath?",
    }),
    _Capability(0.4, 0.4, {"advapi32": "RegOpenKeyEx? RegQueryValueEx? RegCloseKey"}),
    _Capability(0.2, 0.4, {"ws2_32": "WSAStartup socket connect send recv"}),
    # Windows, dialogs and version checks, which are mostly benign.
    _Capability(0.75, 0.06, {
        "user32": "CreateWindowEx? DispatchMessage? LoadMenu? DialogBoxParam? BeginPaint",
        "gdi32": "CreateFontIndirect? SelectObject TextOut?",
    }),
    _Capability(0.45, 0.02, {
        "comdlg32": "GetOpenFileName? PrintDlg? ChooseFont?", "shell32": "ShellAbout?",
    }),
    _Capability(0.5, 0.05, {
        "version": "GetFileVersionInfo? VerQueryValue?", "ole32": "OleInitialize",
    }),
    # Injection, keylogging, downloading, encryption and services, which are mostly malicious.
    _Capability(0.015, 0.45, {
        "kernel32": "OpenProcess WriteProcessMemory CreateRemoteThread CreateToolhelp32Snapshot",
    }),
    _Capability(0.015, 0.35, {"user32": "SetWindowsHookEx? GetAsyncKeyState GetForegroundWindow"}),
    _Capability(0.02, 0.4, {
        "urlmon": "URLDownloadToFile?", "wininet": "InternetOpenUrl?", "kernel32": "WinExec",
    }),
    _Capability(0.02, 0.3, {"advapi32": "CryptAcquireContext? CryptGenKey CryptEncrypt"}),
    _Capability(0.04, 0.35, {"advapi32": "CreateService? OpenSCManager? AdjustTokenPrivileges"}),
]  # fmt: skip

# The probability that a sample imports a function, if it has the function's capability or not.
_IMPORT_WITH_CAPABILITY = 0.75
_IMPORT_WITHOUT_CAPABILITY = 0.02
# The probability that a sample uses the W functions rather than the A ones. The classes differ in
# this, so an ordinary detector learns a signal that a swap can remove.
_BENIGN_USES_W = 0.8
_MALICIOUS_USES_W = 0.3


def synthetic_rows(count: int, seed: int) -> list[Row]:
    """Generate `count` labelled samples, which are benign and malicious in turn."""
    rng = random.Random(seed)
    return [
        Row(id=f"synthetic-{i}", label=i % 2, features=_draw_imports(rng, is_malicious=i % 2 == 1))
        for i in range(count)
    ]


def _draw_imports(rng: random.Random, is_malicious: bool) -> list[str]:
    uses_w = rng.random() < (_MALICIOUS_USES_W if is_malicious else _BENIGN_USES_W)
    suffix = "W" if uses_w else "A"
    imports = []
    for benign_probability, malicious_probability, functions_by_dll in _CAPABILITIES:
        is_capable = rng.random() < (malicious_probability if is_malicious else benign_probability)
        import_probability = _IMPORT_WITH_CAPABILITY if is_capable else _IMPORT_WITHOUT_CAPABILITY
        for dll, functions in functions_by_dll.items():
            imports += [
                f"{dll}.dll:{function}".replace("?", suffix)
                for function in functions.split()
                if rng.random() < import_probability
            ]
    return imports
