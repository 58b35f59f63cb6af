"""The tables of the `windows-api` rule: aliases of Windows functions, and well-known ordinals.

An alias does the same as another function, under a name that no prefix or suffix relates to it. The
aliases were labelled by a model, with the exports and forwarders of Wine 8.0 as evidence.

These tables are part of the naming rule, so any change to them needs a new NAMING_VERSION.
"""

from functools import cache
from importlib.resources import files

# Each of these has an alias with the prefix `Rtl`, to which it is forwarded.
_RTL_FORWARDS = """
    AcquireSRWLockExclusive AcquireSRWLockShared AddVectoredContinueHandler
    AddVectoredExceptionHandler DecodePointer DecodeSystemPointer DeleteCriticalSection
    EncodePointer EncodeSystemPointer EnterCriticalSection InitializeConditionVariable
    InitializeCriticalSection InitializeSListHead InitializeSRWLock InterlockedFlushSList
    InterlockedPopEntrySList InterlockedPushEntrySList InterlockedPushListSList
    LeaveCriticalSection QueryDepthSList ReleaseSRWLockExclusive ReleaseSRWLockShared
    RemoveVectoredContinueHandler RemoveVectoredExceptionHandler SetCriticalSectionSpinCount
    TryAcquireSRWLockExclusive TryAcquireSRWLockShared TryEnterCriticalSection
    WakeAllConditionVariable WakeConditionVariable GetCurrentProcessorNumber
"""
# Each of these has an alias with the prefix `Etw`, to which it is forwarded.
_ETW_FORWARDS = """
    EventActivityIdControl EventEnabled EventProviderEnabled EventRegister EventSetInformation
    EventUnregister EventWrite EventWriteString EventWriteTransfer GetTraceEnableFlags
    GetTraceEnableLevel GetTraceLoggerHandle RegisterTraceGuids TraceMessage TraceMessageVa
    UnregisterTraceGuids
"""
# C runtime functions whose wide-character version starts with `_w`. They have to be listed, because
# a general rule would also merge functions such as `_write`.
_NARROW = """
    asctime ctime fopen freopen getenv perror remove rename setlocale system tmpnam _access
    _assert _chdir _chmod _creat _create_locale _ctime32 _ctime64 _dupenv _execl _execle _execlp
    _execlpe _execv _execve _execvp _execvpe _fdopen _findfirst _findfirst32 _findfirst32i64
    _findfirst64 _findfirst64i32 _findfirsti64 _findnext _findnext32 _findnext32i64 _findnext64
    _findnext64i32 _findnexti64 _fsopen _fullpath _getcwd _getdcwd _makepath _mkdir _mktemp _open
    _popen _putenv _rmdir _searchenv _sopen _spawnl _spawnle _spawnlp _spawnlpe _spawnv _spawnve
    _spawnvp _spawnvpe _splitpath _stat _stat32 _stat32i64 _stat64 _stat64i32 _stati64 _strdate
    _strtime _tempnam _unlink _utime _utime32 _utime64
"""
# Each of these is an alias of the same name without its last digit.
_NUMBERED = """
    CopyFile2 CreateFile2 CreateFileMapping2 InitializeContext2 IsWow64Process2 LsaLookupNames2
    MapViewOfFile3 UnmapViewOfFile2 VirtualAlloc2
"""
# These follow no pattern, and are written as alias=stem.
_OTHERS = """
    RtlAllocateHeap=HeapAlloc RtlReAllocateHeap=HeapReAlloc RtlSizeHeap=HeapSize
    RtlFreeHeap=HeapFree RtlExitUserThread=ExitThread RtlRunOnceInitialize=InitOnceInitialize
    RtlRestoreLastWin32Error=RestoreLastError LdrResolveDelayLoadedAPI=ResolveDelayLoadedAPI
    NtFlushProcessWriteBuffers=FlushProcessWriteBuffers EtwLogTraceEvent=TraceEvent
    NtGetCurrentProcessorNumber=GetCurrentProcessorNumber
    GetAddrInfo=getaddrinfo FreeAddrInfo=freeaddrinfo GetNameInfo=getnameinfo
    GetHostName=gethostname InetNtop=inet_ntop InetPton=inet_pton
    _beginthreadex=_beginthread _endthreadex=_endthread memmove=memcpy
    _wtof=atof _wtoi=atoi _wtol=atol _wtoll=atoll _wtoi64=_atoi64
    wprintf=printf fwprintf=fprintf swprintf=sprintf _snwprintf=_snprintf vwprintf=vprintf
    vfwprintf=vfprintf vswprintf=vsprintf _vsnwprintf=_vsnprintf wscanf=scanf fwscanf=fscanf
    swscanf=sscanf fgetws=fgets fputws=fputs fgetwc=fgetc fputwc=fputc
"""


def _alias_table() -> dict[str, str]:
    aliases = dict(pair.split("=") for pair in _OTHERS.split())
    aliases |= {"Rtl" + name: name for name in _RTL_FORWARDS.split()}
    aliases |= {"Etw" + name: name for name in _ETW_FORWARDS.split()}
    aliases |= {"_w" + name.lstrip("_"): name for name in _NARROW.split()}
    aliases |= {name: name[:-1] for name in _NUMBERED.split()}
    return aliases


ALIASES = _alias_table()
"""The stem of each alias."""


@cache
def ordinals() -> dict[tuple[str, str], str]:
    """Return the function names in ordinals.txt, under keys such as ("ws2_32.dll", "#23")."""
    table = {}
    for line in files(__package__).joinpath("ordinals.txt").read_text("ascii").splitlines():
        if line.startswith("#"):
            continue
        dll, *entries = line.split()
        for entry in entries:
            number, function = entry.split("=")
            # The Windows loader supplies a missing extension, so both forms name the same DLL.
            table[dll, f"#{number}"] = function
            table[f"{dll}.dll", f"#{number}"] = function
    return table
