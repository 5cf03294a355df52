/* Controls a fake OpenCL driver, which executes no kernels. It aborts on any call that OpenCL does not allow. */
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

typedef struct fake_device {
    const char *name, *driver_version, *language_version;
    int platform;
    cl_device_type type;
    cl_uint compute_units;
    cl_bool is_available, has_compiler;
    size_t max_kernel_group_size; /* CL_KERNEL_WORK_GROUP_SIZE of every kernel */
    size_t max_item_size;         /* CL_DEVICE_MAX_WORK_ITEM_SIZES along the first axis */
} fake_device;

typedef struct fake_driver {
    /* Settings. */
    int platform_count, device_count;
    fake_device devices[4];
    int failing_call;      /* counted from 1; releases neither count nor fail */
    int failing_command;   /* counted from 1; only its event shows the failure */
    bool is_stalled;       /* commands stay queued until the host waits */
    size_t fastest_group;  /* the work-group size that profiling reports as the fastest */
    const char *build_log; /* if set, every build fails */

    /* Observations. */
    int call_count, reference_count, build_count, command_count, wait_count;
    int completed_command_count, event_count, max_event_count, event_query_count;
    const char *failed_call_name;
    int command_count_at_failure;
    size_t last_group_size;
} fake_driver;

extern fake_driver fake;

/* Counts a call, and returns whether it is the one to fail. */
bool count_call_and_check_failure(const char *name);

cl_device_id get_fake_device_id(int index);
cl_mem create_fake_image(cl_context context);
