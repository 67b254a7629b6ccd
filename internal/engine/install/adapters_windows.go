package install

import "golang.org/x/sys/windows/registry"

// displayClass has a key for each display adapter whose driver is installed.
const displayClass = `SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}`

// displayAdapters returns their names, as Device Manager shows them.
func displayAdapters() []string {
	class, err := registry.OpenKey(registry.LOCAL_MACHINE, displayClass, registry.ENUMERATE_SUB_KEYS)
	if err != nil {
		return nil
	}
	defer class.Close()
	keys, _ := class.ReadSubKeyNames(-1)
	var names []string
	for _, key := range keys {
		adapter, err := registry.OpenKey(class, key, registry.QUERY_VALUE)
		if err != nil {
			continue // not every key is an adapter, or open to users
		}
		name, _, err := adapter.GetStringValue("DriverDesc")
		_ = adapter.Close()
		if err == nil {
			names = append(names, name)
		}
	}
	return names
}
