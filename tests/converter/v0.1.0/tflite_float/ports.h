#define INPUT_PORTS(model) \
    {"input", NNK_F32, (model).input, NET_INPUT_COUNT},
#define OUTPUT_PORTS(model) \
    {"output0", NNK_F32, (model).output0, NET_OUTPUT0_COUNT}, \
    {"output1", NNK_F32, (model).output1, NET_OUTPUT1_COUNT}, \
    {"output2", NNK_F32, (model).output2, NET_OUTPUT2_COUNT}, \
    {"output3", NNK_F32, (model).output3, NET_OUTPUT3_COUNT}, \
    {"output4", NNK_F32, (model).output4, NET_OUTPUT4_COUNT}, \
    {"output5", NNK_F32, (model).output5, NET_OUTPUT5_COUNT}, \
    {"output6", NNK_F32, (model).output6, NET_OUTPUT6_COUNT}, \
    {"output7", NNK_F32, (model).output7, NET_OUTPUT7_COUNT}, \
    {"output8", NNK_F32, (model).output8, NET_OUTPUT8_COUNT}, \
    {"output9", NNK_F32, (model).output9, NET_OUTPUT9_COUNT}, \
    {"output10", NNK_F32, (model).output10, NET_OUTPUT10_COUNT}, \
    {"output11", NNK_F32, (model).output11, NET_OUTPUT11_COUNT}, \
    {"output12", NNK_F32, (model).output12, NET_OUTPUT12_COUNT}, \
    {"output13", NNK_F32, (model).output13, NET_OUTPUT13_COUNT}, \
    {"output14", NNK_F32, (model).output14, NET_OUTPUT14_COUNT}, \
    {"output15", NNK_F32, (model).output15, NET_OUTPUT15_COUNT}, \
    {"output16", NNK_F32, (model).output16, NET_OUTPUT16_COUNT}, \
    {"output17", NNK_F32, (model).output17, NET_OUTPUT17_COUNT}, \
    {"output18", NNK_F32, (model).output18, NET_OUTPUT18_COUNT}, \
    {"output19", NNK_F32, (model).output19, NET_OUTPUT19_COUNT}, \
    {"output20", NNK_F32, (model).output20, NET_OUTPUT20_COUNT}, \
    {"output21", NNK_F32, (model).output21, NET_OUTPUT21_COUNT}, \
    {"output22", NNK_F32, (model).output22, NET_OUTPUT22_COUNT}, \
    {"output23", NNK_F32, (model).output23, NET_OUTPUT23_COUNT}, \
    {"output24", NNK_F32, (model).output24, NET_OUTPUT24_COUNT}, \
    {"output25", NNK_F32, (model).output25, NET_OUTPUT25_COUNT}, \
    {"output26", NNK_F32, (model).output26, NET_OUTPUT26_COUNT}, \
    {"output27", NNK_F32, (model).output27, NET_OUTPUT27_COUNT}, \
    {"output28", NNK_F32, (model).output28, NET_OUTPUT28_COUNT}, \
    {"output29", NNK_F32, (model).output29, NET_OUTPUT29_COUNT}, \
    {"output30", NNK_F32, (model).output30, NET_OUTPUT30_COUNT}, \
    {"output31", NNK_F32, (model).output31, NET_OUTPUT31_COUNT}, \
    {"output32", NNK_F32, (model).output32, NET_OUTPUT32_COUNT}, \
    {"output33", NNK_F32, (model).output33, NET_OUTPUT33_COUNT}, \
    {"output34", NNK_F32, (model).output34, NET_OUTPUT34_COUNT}, \
    {"output35", NNK_F32, (model).output35, NET_OUTPUT35_COUNT}, \
    {"output36", NNK_F32, (model).output36, NET_OUTPUT36_COUNT}, \
    {"output37", NNK_F32, (model).output37, NET_OUTPUT37_COUNT}, \
    {"output38", NNK_F32, (model).output38, NET_OUTPUT38_COUNT}, \
    {"output39", NNK_F32, (model).output39, NET_OUTPUT39_COUNT}, \
    {"output40", NNK_F32, (model).output40, NET_OUTPUT40_COUNT}, \
    {"output41", NNK_F32, (model).output41, NET_OUTPUT41_COUNT},
