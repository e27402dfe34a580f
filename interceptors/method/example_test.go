package method_test

import (
	"fmt"

	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/method"
)

// Servers and clients take the same Specs, and check them at start-up.
func ExampleSpecs() {
	for _, ignored := range []string{"labels", "tags"} {
		_, err := interceptors.DialOptions(interceptors.ClientConfig{Methods: method.Specs{
			paymentv1.PaymentService_Charge_FullMethodName: {Cost: 5, IgnoreFields: []string{ignored}},
		}})
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// retry: Config.Methods: /payment.v1.PaymentService/Charge: IgnoreFields: "tags": payment.v1.ChargeRequest has no field "tags"
}
