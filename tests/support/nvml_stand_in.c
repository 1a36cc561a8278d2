/* Stands in for libnvidia-ml, so that the real Python bindings are driven with no card.
 * There are three cards, not in PCI order. The file named by NVML_FAULTS says what befalls the
 * second, which is first on the bus: a word, and for some a number or three. Beside that file,
 * one whose name ends in ".open" holds the pid of whoever has the library open. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, NO_PERMISSION, P2P_NOT_SUPPORTED, TOO_SMALL = 7, TIMEOUT = 10, GPU_IS_LOST = 15 };
typedef unsigned long long Large;
typedef struct { char legacy[16]; unsigned domain, bus, device, ids[2]; char bus_id[32]; } Pci;
typedef struct { unsigned pid; Large memory; unsigned instances[2]; } Process;
typedef struct { long card; Large type, data; } Event;
typedef struct { char cluster[16]; int status; unsigned clique; unsigned char state; } Fabric;
static const int BUSES[] = {0xAF, 0x3B, 0x5E};
static long numbers[3];

static int has_fault(long card, const char *fault) {
    char word[16] = "";
    FILE *file = fopen(getenv("NVML_FAULTS"), "r");
    if (file) { fscanf(file, "%15s %ld %ld %ld", word, numbers, numbers + 1, numbers + 2); fclose(file); }
    return card == 2 && strcmp(word, fault) == 0;
}
static void note_open(int pid) {
    char path[4096];
    sprintf(path, "%s.open", getenv("NVML_FAULTS"));
    FILE *file = fopen(path, "w");
    fprintf(file, "%d", pid);
    fclose(file);
}

int nvmlInitWithFlags(unsigned flags) {
    while (has_fault(2, "hang")) usleep(20000);
    note_open(getpid());
    return SUCCESS;
}
int nvmlShutdown() { note_open(0); return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) {
    if (has_fault(2, "crash")) abort();
    *count = 3;
    return SUCCESS;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) {
    *card = index + 1;
    return has_fault(*card, "lost") ? GPU_IS_LOST : has_fault(*card, "hidden") ? NO_PERMISSION : SUCCESS;
}
int nvmlDeviceGetPciInfo_v3(long card, Pci *pci) {
    sprintf(pci->bus_id, "0000FFFF:%02X:00.0", BUSES[card - 1]);
    return SUCCESS;
}
int nvmlDeviceGetUUID(long card, char *text, unsigned size) {
    sprintf(text, "GPU-%02x", BUSES[card - 1]);
    return SUCCESS;
}
int nvmlDeviceGetName(long card, char *text, unsigned size) {
    strcpy(text, has_fault(card, "name") ? "\xf8\x95 A100" : "NVIDIA A100-SXM4-80GB");
    return SUCCESS;
}
int nvmlDeviceGetMemoryInfo(long card, Large *total) { *total = 80ULL << 30; return SUCCESS; }
int nvmlDeviceGetTotalEccErrors(long card, int type, int counter, Large *count) {
    *count = has_fault(card, "ecc");
    return has_fault(card, "denied") ? NO_PERMISSION : SUCCESS;
}
int nvmlDeviceGetMigMode(long card, unsigned *current, unsigned *pending) { return NOT_SUPPORTED; }
int nvmlDeviceGetP2PStatus(long one, long other, int capability, unsigned *status) {
    *status = one + other == 3 ? SUCCESS : P2P_NOT_SUPPORTED;
    return SUCCESS;
}
int nvmlDeviceGetGpuFabricInfo(long card, Fabric *fabric) {
    fabric->state = has_fault(card, "fabric") ? 2 : 3;
    return SUCCESS;
}
/* "xid NUMBER" */
int nvmlEventSetCreate(long *set) { *set = 1; return SUCCESS; }
int nvmlEventSetFree(long set) { return SUCCESS; }
int nvmlDeviceRegisterEvents(long card, Large types, long set) { return SUCCESS; }
int nvmlEventSetWait_v2(long set, Event *event, unsigned timeout_ms) {
    static int was_told;
    if (was_told || !has_fault(2, "xid")) return TIMEOUT;
    *event = (Event){2, 8, numbers[0]};
    was_told = 1;
    return SUCCESS;
}
/* "used PID GIB PERCENT" */
int nvmlDeviceGetUtilizationRates(long card, unsigned *rates) {
    rates[0] = has_fault(card, "used") ? numbers[2] : 0;
    return SUCCESS;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long card, unsigned *count, Process *processes) {
    *count = has_fault(card, "used");
    if (*count && !processes) return TOO_SMALL;
    if (*count) *processes = (Process){numbers[0], (Large)numbers[1] << 30};
    return SUCCESS;
}
