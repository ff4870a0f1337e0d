/* The part of Vulkan that the back end uses. The loader is opened at run time, so nothing links against it. */
#ifndef LS_BACKEND_VULKAN_RUNTIME_API_H
#define LS_BACKEND_VULKAN_RUNTIME_API_H

#include <lockstep/base.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

/* Two extensions are newer than the headers of some current systems. */
#ifndef VK_KHR_cooperative_matrix
#define VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR ((VkStructureType)1000506000)
#define VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR ((VkStructureType)1000506001)
enum { VK_COMPONENT_TYPE_FLOAT16_KHR = 0, VK_COMPONENT_TYPE_FLOAT32_KHR = 1 };
enum { VK_COMPONENT_TYPE_SINT8_KHR = 3, VK_COMPONENT_TYPE_SINT32_KHR = 5, VK_SCOPE_SUBGROUP_KHR = 3 };

typedef struct {
    VkStructureType sType;
    void *pNext;
    VkBool32 cooperativeMatrix, cooperativeMatrixRobustBufferAccess;
} VkPhysicalDeviceCooperativeMatrixFeaturesKHR;

typedef struct { /* NOLINT(clang-analyzer-optin.performance.Padding): the specification's order */
    VkStructureType sType;
    void *pNext;
    uint32_t MSize, NSize, KSize;
    int32_t AType, BType, CType, ResultType;
    VkBool32 saturatingAccumulation;
    int32_t scope;
} VkCooperativeMatrixPropertiesKHR;

typedef VkResult(VKAPI_PTR *PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)(VkPhysicalDevice, uint32_t *,
                                                                                   VkCooperativeMatrixPropertiesKHR *);
#endif

#ifndef VK_EXT_layer_settings
#define VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT ((VkStructureType)1000496000)
enum { VK_LAYER_SETTING_TYPE_INT32_EXT = 1 };

typedef struct {
    const char *pLayerName, *pSettingName;
    int32_t type;
    uint32_t valueCount;
    const void *pValues;
} VkLayerSettingEXT;

typedef struct {
    VkStructureType sType;
    const void *pNext;
    uint32_t settingCount;
    const VkLayerSettingEXT *pSettings;
} VkLayerSettingsCreateInfoEXT;
#endif

/* clang-format off */
#define LS_VK_EACH_FUNCTION(X)                                                                                         \
    X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties) X(GetPhysicalDeviceProperties)                   \
    X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties)                 \
    X(GetPhysicalDeviceQueueFamilyProperties) X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)                       \
    X(CreateDevice) X(GetDeviceProcAddr) X(GetDeviceQueue) X(QueueSubmit)                                              \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(GetBufferDeviceAddress) X(AllocateMemory)        \
    X(FreeMemory) X(BindBufferMemory) X(MapMemory)                                                                     \
    X(CreateFence) X(DestroyFence) X(ResetFences) X(GetFenceStatus) X(WaitForFences)                                   \
    X(CreateCommandPool) X(DestroyCommandPool) X(AllocateCommandBuffers) X(BeginCommandBuffer) X(EndCommandBuffer)     \
    X(ResetCommandBuffer) X(CmdBindPipeline) X(CmdPushConstants) X(CmdDispatch) X(CmdPipelineBarrier)                  \
    X(CmdCopyBuffer) X(CmdFillBuffer) X(CmdUpdateBuffer)                                                               \
    X(CreateShaderModule) X(CreatePipelineLayout) X(CreateComputePipelines) X(CreatePipelineCache)                     \
    X(GetPipelineCacheData) X(DestroyPipelineCache) X(DestroyShaderModule) X(DestroyPipeline)                          \
    X(DestroyPipelineLayout) X(DeviceWaitIdle) X(DestroyDevice)
/* clang-format on */

/* An extension's function is NULL where no driver has it. */
typedef struct {
#define LS_VK_DECLARE_FUNCTION(name) PFN_vk##name name;
    LS_VK_EACH_FUNCTION(LS_VK_DECLARE_FUNCTION)
} ls_vk_functions;

extern ls_vk_functions ls_vk;

/* Opens the loader, makes the process's one instance and fills ls_vk. Returns NULL, or why that cannot be done. */
const char *ls_vk_start(VkInstance *instance);

bool ls_vk_lists(const VkExtensionProperties *extensions, uint32_t count, const char *name);

#endif
