package process

import (
	"net"
	"strconv"
)

// FreePort returns a loopback port that nothing listens on, for a child to take.
func FreePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), listener.Close()
}
