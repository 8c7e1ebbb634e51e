# shellcheck shell=bash
# Certificates for the service in $dir, for its TLS listeners and their tests.

# make_certificates fills $dir/certs once: ca.pem, and NAME.pem with NAME.key for server and client.
make_certificates() (
	[[ ! -e $dir/certs/client.pem ]] || return 0
	mkdir -p "$dir/certs" && cd "$dir/certs"
	certify ca "Millrace tests" -addext basicConstraints=critical,CA:true -addext keyUsage=keyCertSign
	local leaf=(-CA ca.pem -CAkey ca.key -addext "basicConstraints=critical,CA:false")
	certify server localhost "${leaf[@]}" -addext subjectAltName=DNS:localhost,IP:127.0.0.1
	certify client millrace "${leaf[@]}"
)

# certify NAME COMMON_NAME OPTION...
certify() {
	openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 3650 \
		-keyout "$1.key" -out "$1.pem" -subj "/CN=$2" "${@:3}"
}
