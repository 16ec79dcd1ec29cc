"""Send a message as the firing orders of six noisy neurons."""

from firstspike import order

steered = order.navigate([[1, 2, 0, 3, 4, 5]])
print(f"the currents {steered.current[0].round(2)} give the order {order.read_order(steered.times)[0]}")

sent = order.send(b"The order is the message.", order.Noise(jitter=0.1))
print(f"received: {sent.received.decode()}")
