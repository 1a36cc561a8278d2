/* Stands in for libnvidia-ml, so that the real Python bindings are driven with no card.
 * There are three cards, not in PCI order. A file named by NVML_FAULTS can hold "lost" or "ecc". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, GPU_IS_LOST = 15, P2P_NOT_SUPPORTED = 5 };
typedef struct { char legacy[16]; unsigned domain, bus, device, ids[2]; char bus_id[32]; } Pci;
static const int BUSES[] = {0xAF, 0x3B, 0x5E};

static int has_fault(long card, const char *fault) {
    char text[8] = "";
    FILE *file = fopen(getenv("NVML_FAULTS"), "r");
    if (file) { fgets(text, sizeof text, file); fclose(file); }
    return card == 2 && strcmp(text, fault) == 0;
}

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) {
    *card = index + 1;
    return has_fault(*card, "lost") ? GPU_IS_LOST : SUCCESS;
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
    strcpy(text, "NVIDIA A100-SXM4-80GB");
    return SUCCESS;
}
int nvmlDeviceGetMemoryInfo(long card, unsigned long long *total) { *total = 80ULL << 30; return SUCCESS; }
int nvmlDeviceGetTotalEccErrors(long card, int type, int counter, unsigned long long *count) {
    *count = has_fault(card, "ecc");
    return SUCCESS;
}
int nvmlDeviceGetMigMode(long card, unsigned *current, unsigned *pending) { return NOT_SUPPORTED; }
int nvmlDeviceGetP2PStatus(long one, long other, int capability, unsigned *status) {
    *status = one + other == 3 ? SUCCESS : P2P_NOT_SUPPORTED;
    return SUCCESS;
}
