#include "backend/vulkan/runtime/api.h"

#include "base/memory.h"

#include <dlfcn.h>
#include <string.h>

ls_vk_functions ls_vk;

/* On macOS, MoltenVK also serves with no loader, and Homebrew's folder is not searched. */
static const char *const loaders[] = {
#ifdef __APPLE__
    "libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib",
    "libMoltenVK.dylib", "/opt/homebrew/lib/libMoltenVK.dylib",
#else
    "libvulkan.so.1",
#endif
};

bool ls_vk_lists(const VkExtensionProperties *extensions, uint32_t count, const char *name) {
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(extensions[i].extensionName, name) == 0) return true;
    return false;
}

static PFN_vkGetInstanceProcAddr open_loader(void) {
    void *loader = NULL;
    for (size_t i = 0; i < LS_COUNT(loaders) && !loader; i++) loader = dlopen(loaders[i], RTLD_NOW | RTLD_LOCAL);
    void *symbol = loader ? dlsym(loader, "vkGetInstanceProcAddr") : NULL;
    PFN_vkGetInstanceProcAddr find;
    memcpy(&find, &symbol, sizeof find);
    return find;
}

static VkResult create_instance(PFN_vkGetInstanceProcAddr find, VkInstance *instance) {
    const PFN_vkEnumerateInstanceExtensionProperties list =
        (PFN_vkEnumerateInstanceExtensionProperties)find(NULL, "vkEnumerateInstanceExtensionProperties");
    uint32_t count = 0;
    list(NULL, &count, NULL);
    VkExtensionProperties *offered = ls_calloc(count, sizeof *offered);
    if (!offered) return VK_ERROR_OUT_OF_HOST_MEMORY;
    list(NULL, &count, offered);

    const int32_t never = 0;
    const VkLayerSettingEXT fast_math = {"MoltenVK", "MVK_CONFIG_FAST_MATH_ENABLED", VK_LAYER_SETTING_TYPE_INT32_EXT, 1,
                                         &never};
    const VkLayerSettingsCreateInfoEXT settings = {VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT, NULL, 1,
                                                   &fast_math};
    const VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Lockstep", .apiVersion = VK_API_VERSION_1_3};
    const char *wanted[2] = {0}, *portability = "VK_KHR_portability_enumeration",
               *layer_settings = "VK_EXT_layer_settings";
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application,
                                 .ppEnabledExtensionNames = wanted};
    if (ls_vk_lists(offered, count, portability)) {
        wanted[info.enabledExtensionCount++] = portability;
        info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    }
    if (ls_vk_lists(offered, count, layer_settings)) {
        wanted[info.enabledExtensionCount++] = layer_settings;
        info.pNext = &settings;
    }
    ls_free(offered);
    return ((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(&info, NULL, instance);
}

const char *ls_vk_start(VkInstance *instance) {
    const PFN_vkGetInstanceProcAddr find = open_loader();
    if (!find) return "no Vulkan loader is installed";
    const VkResult result = create_instance(find, instance);
    if (result != VK_SUCCESS)
        return result == VK_ERROR_INCOMPATIBLE_DRIVER ? "no Vulkan driver is installed" : "Vulkan failed to start";
#define FIND(name) ls_vk.name = (PFN_vk##name)find(*instance, "vk" #name);
    LS_VK_EACH_FUNCTION(FIND)
    return ls_vk.GetBufferDeviceAddress ? NULL : "the Vulkan loader is older than version 1.2";
}
