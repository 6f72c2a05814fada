"""Puts the double's record of descriptors, on standard input, to the real cuDNN of a toolkit.

Prints the workspace of the first kernel that it offers for each graph, on sm_80 and on sm_90, and
fails if there is none. Its heuristics need no GPU when they are given the description of one.
"""

import ctypes
import json
import sys

HANDLE, BOOLEAN, INT64, DESCRIPTOR, CHAR = 0, 2, 3, 15, 24
ENGINECFG, ENGINEHEUR, DEVICEPROP = 3, 4, 38
ENGINEHEUR_RESULTS, ENGINEHEUR_DEVICEPROP, DEVICEPROP_JSON = 202, 204, 2702
ENGINECFG_WORKSPACE_SIZE = 303
TYPES = {BOOLEAN: ctypes.c_bool, INT64: ctypes.c_int64, DESCRIPTOR: ctypes.c_void_p,
         CHAR: ctypes.c_char}  # fmt: skip
GPU = {
    "deviceName": "any", "cudaDeviceId": 0, "pciDeviceId": 0, "driverVer": 13000, "isTccDriver": 0,
    "maxGridSize": [2**31 - 1, 65535, 65535], "maxBlockSize": [1024, 1024, 64], "warpSize": 32,
    "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32, "supportCoopLaunch": 1,
    "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "multiProcessorCount": 108,
    "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024, "l2CacheSize": 40 << 20,
    "smClockRateKHz": 1410000, "memClockRateKHz": 1593000, "totalGlobalMem": 80 << 30,
}  # fmt: skip

sys.argv[1] += "/lib64/"
ctypes.CDLL(sys.argv[1] + "stubs/libcuda.so")  # cuDNN offers nothing unless a driver is loaded
cudnn = ctypes.CDLL(sys.argv[1] + "libcudnn.so.9")


def check(status):
    text = ctypes.create_string_buffer(2000)
    cudnn.cudnnGetLastErrorString(text, ctypes.c_size_t(len(text)))
    assert status == 0, text.value.decode()


def create(kind):
    check(cudnn.cudnnBackendCreateDescriptor(kind, ctypes.byref(made := ctypes.c_void_p())))
    return made


def describe(kind, attributes):
    made = create(kind)
    for name, type, values in attributes:
        array = (TYPES.get(type, ctypes.c_int) * len(values))(*values)
        check(cudnn.cudnnBackendSetAttribute(made, name, type, ctypes.c_int64(len(values)), array))
    check(cudnn.cudnnBackendFinalize(made))
    return made


def offers(attributes, version, shared):
    text = json.dumps(GPU | {"deviceVer": version, "maxSharedMemoryPerBlockOptin": shared})
    gpu = describe(DEVICEPROP, [(DEVICEPROP_JSON, CHAR, text.encode())])
    advice = describe(ENGINEHEUR, [*attributes, (ENGINEHEUR_DEVICEPROP, DESCRIPTOR, [gpu])])
    count, first = ctypes.c_int64(), create(ENGINECFG)
    results = (ctypes.c_int64(1), ctypes.byref(count), ctypes.byref(first))
    check(cudnn.cudnnBackendGetAttribute(advice, ENGINEHEUR_RESULTS, DESCRIPTOR, *results))
    assert count.value > 0, f"cuDNN has no kernel on sm_{version // 10}"
    results = (ctypes.c_int64(1), ctypes.byref(count), ctypes.byref(size := ctypes.c_int64()))
    check(cudnn.cudnnBackendGetAttribute(first, ENGINECFG_WORKSPACE_SIZE, INT64, *results))
    return size.value


known = {}
for line in sys.stdin:
    number, kind, *fields = line.split()
    attributes = []
    for name, type, values in (field.split(":") for field in fields):
        convert = known.get if int(type) == DESCRIPTOR else int
        if int(type) != HANDLE:
            attributes.append((int(name), int(type), [*map(convert, values.split(","))]))
    if int(kind) == ENGINEHEUR:
        print(offers(attributes, 800, 166912), offers(attributes, 900, 232448))
    else:
        known[number] = describe(int(kind), attributes)
