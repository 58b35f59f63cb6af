"""Synthetic rows over real API names. They show the mechanics and say nothing of real malware."""

import random

from unswayed.data.rows import Row

# Each theme: its chance in a benign and in a malicious row, and its functions by DLL.
# A function that ends in ? has A and W forms.
_THEMES: list[tuple[float, float, dict[str, str]]] = [
    (1, 1, {
        "kernel32": "CloseHandle GetLastError ExitProcess Sleep HeapAlloc HeapFree GetTickCount "
        "GetModuleHandle? GetProcAddress LoadLibrary? GetCommandLine? VirtualAlloc",
    }),
    (0.7, 0.6, {"kernel32": "CreateFile? ReadFile WriteFile FindFirstFile? GetTempPath?"}),
    (0.4, 0.4, {"advapi32": "RegOpenKeyEx? RegQueryValueEx? RegCloseKey"}),
    (0.2, 0.4, {"ws2_32": "WSAStartup socket connect send recv"}),
    (0.75, 0.06, {
        "user32": "CreateWindowEx? DispatchMessage? LoadMenu? DialogBoxParam? BeginPaint",
        "gdi32": "CreateFontIndirect? SelectObject TextOut?",
    }),
    (0.45, 0.02, {"comdlg32": "GetOpenFileName? PrintDlg? ChooseFont?", "shell32": "ShellAbout?"}),
    (0.5, 0.05, {"version": "GetFileVersionInfo? VerQueryValue?", "ole32": "OleInitialize"}),
    (0.015, 0.45, {
        "kernel32": "OpenProcess WriteProcessMemory CreateRemoteThread CreateToolhelp32Snapshot",
    }),
    (0.015, 0.35, {"user32": "SetWindowsHookEx? GetAsyncKeyState GetForegroundWindow"}),
    (0.02, 0.4, {
        "urlmon": "URLDownloadToFile?", "wininet": "InternetOpenUrl?", "kernel32": "WinExec",
    }),
    (0.02, 0.3, {"advapi32": "CryptAcquireContext? CryptGenKey CryptEncrypt"}),
    (0.04, 0.35, {"advapi32": "CreateService? OpenSCManager? AdjustTokenPrivileges"}),
]  # fmt: skip
_USED_IN_THEME, _USED_ANYWAY = 0.75, 0.02
_WIDE_FORM = (0.8, 0.3)


def synthetic_rows(count: int, seed: int) -> list[Row]:
    draw = random.Random(seed).random
    rows = []
    for i in range(count):
        label = i % 2
        form = "W" if draw() < _WIDE_FORM[label] else "A"
        features = []
        for benign, malicious, functions in _THEMES:
            chance = _USED_IN_THEME if draw() < (benign, malicious)[label] else _USED_ANYWAY
            for dll, names in functions.items():
                features += [
                    f"{dll}.dll:{n}".replace("?", form) for n in names.split() if draw() < chance
                ]
        rows.append(Row(f"synthetic-{i}", label, features=features))
    return rows
